"""This MkDocs hook lays the site out as the repository is, so that the same links work in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
PUBLISHED = [
    "README.md",
    "LICENSE",
    "docs/**/*.md",
    "docs/images/*",
    "docs/site.css",
    "benchmarks/README.md",
    "notebooks/README.md",
    "notebooks/*.ipynb",
    "agents/*.*",
]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT) for pattern in PUBLISHED for path in sorted(ROOT.glob(pattern))]
    ours = [
        File(str(path), str(ROOT), config.site_dir, config.use_directory_urls) for path in paths
    ]
    return Files(theme + ours)
