"""The one intake that all readers share: files, folders and objects in memory become records."""

from multihead.readers.formats.sources import describe_source, read_records, split_source

__all__ = ["describe_source", "read_records", "split_source"]
