"""This catalogue has one tool, which shows a red square."""

from io import BytesIO

import PIL.Image

from complexmcp.authoring import Drawing, Image, Record, SimServer, tool

SCENARIO = {
    "catalogues": ["servers_sim", __name__],
    "tasks": [
        {"prompt": "Look.", "steps": [{"tool": "easel_look"}], "answer": {"colour": "crimson"}}
    ],
}


class View(Record):
    picture: Image


class Easel(SimServer):
    """An easel."""

    name = "easel"

    @tool
    def look(self) -> View:
        """Look at the picture."""
        return View(picture=Drawing(8, 8, "#ff0000").finish({"colour": "crimson"}))


def is_red_square(file):
    return PIL.Image.open(BytesIO(file)).tobytes() == b"\xff\0\0" * 64
