"""Chat sheets: a Markdown file that is the whole request, and takes the reply."""

from onetwo_py.sheets.chats import read_chat_sheet, write_chat_sheet
from onetwo_py.sheets.engines import engine
from onetwo_py.sheets.running import run_chat_sheet
from onetwo_py.sheets.syntax import SheetError

__all__ = ["SheetError", "engine", "read_chat_sheet", "run_chat_sheet", "write_chat_sheet"]
