"""Writes a page into a folder."""

import json
from pathlib import Path

from datamodules.files.storage import write_bytes, write_text
from ope_bench.pages.blocks import Image, Page
from ope_bench.pages.html import to_html
from ope_bench.pages.markdown import to_markdown


def write_page(page: Page, folder: Path) -> dict[str, bytes]:
    """Write a page's Markdown, JSON, HTML and images, and return the images by file name."""
    blocks = (block for section in page.sections for block in section.blocks)
    images = {block.file: block.png for block in blocks if isinstance(block, Image)}
    for name in set(page.image_files) - set(images):  # left by other rows, it would mislead
        (folder / name).unlink(missing_ok=True)
    for name, png in images.items():
        write_bytes(folder / name, png)
    document = json.dumps(page.document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
    for suffix, text in (("md", to_markdown(page)), ("json", document), ("html", to_html(page))):
        write_text(folder / f"{page.kind}.{suffix}", text)
    return images
