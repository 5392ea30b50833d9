"""Full-text search over the stream, through an index that can be deleted at any time."""

from natsbus.search.filters import Filter
from natsbus.search.index import Index

__all__ = ["Filter", "Index"]
