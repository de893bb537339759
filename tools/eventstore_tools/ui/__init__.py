"""The web page: a read-only server on loopback, and the assets that it serves.

``_server`` listens, ``_guard`` admits, and ``_app`` hands each request to a function of a store and
a query. Those ask the library, and cut its answer down to what a page can draw.
"""
