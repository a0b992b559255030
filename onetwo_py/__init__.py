"""Write an LLM strategy once, and run it on any model. Start with `from onetwo_py import ot`."""

__version__ = "0.1.0"
