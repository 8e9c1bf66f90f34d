"""Tells the client when a fault changes the list of tools, as the server would of its own."""

from collections.abc import Callable

from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY

from complexmcp.values import Json
from complexmcp.wire.proxy.upstream import CANCELLED, meta_of

LIST_CHANGED = "notifications/tools/list_changed"
LISTEN = "subscriptions/listen"

_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"


class Announcer:
    """It watches the messages, and promises such news on behalf of a server that does not."""

    def __init__(self, tell: Callable[[Json], None]) -> None:
        self._tell = tell
        self._has_shaken_hands = False
        self._streams: dict[Json, bool] = {}
        """The requests that listen for the news, and whether each has been acknowledged."""

    def announce(self) -> None:
        if self._has_shaken_hands:
            self._tell({"method": LIST_CHANGED})
        for key, is_open in self._streams.items():
            if is_open:
                self._tell({"method": LIST_CHANGED, "params": _on_stream(key)})

    def from_client(self, message: Json) -> None:
        method, params = message.get("method"), message.get("params") or {}
        if method == "notifications/initialized":
            self._has_shaken_hands = True
        elif method == CANCELLED:
            self._streams = {k: v for k, v in self._streams.items() if k != params.get("requestId")}
        elif method == LISTEN and "id" in message:
            wanted = params.get("notifications")
            if isinstance(wanted, dict) and wanted.get("toolsListChanged"):
                self._streams[message["id"]] = False

    def from_server(self, message: Json, in_reply_to: str | None) -> Json:
        """What the client is to get in its place."""
        if in_reply_to in ("initialize", "server/discover") and "result" in message:
            if isinstance(tools := message["result"].get("capabilities", {}).get("tools"), dict):
                tools["listChanged"] = True
        elif in_reply_to == LISTEN and self._streams.pop(message["id"], None) is False:
            self._streams[message["id"]] = False  # The server has no such streams, so we hold it.
            message = {"method": _ACKNOWLEDGED, "params": _on_stream(message["id"])}
        if message.get("method") == _ACKNOWLEDGED:
            params = message["params"]
            if (key := meta_of(params).get(SUBSCRIPTION_ID_META_KEY)) in self._streams:
                self._streams[key] = True
                params.setdefault("notifications", {})["toolsListChanged"] = True
        return message


def _on_stream(key: Json) -> Json:
    return {"_meta": {SUBSCRIPTION_ID_META_KEY: key}}
