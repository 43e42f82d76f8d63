"""Records as Arrow columns. nanoarrow, imported on first use, owns and exports the buffers.

`batch.py` is what a consumer returns, and `tables.py` reads what a producer is given into the
plain descriptions of `layout.py`. `loops.py` chooses the loops that fill and read the buffers.
"""
