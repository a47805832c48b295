"""The way from an API server to nodes that it cannot dial: connections that the nodes open.

The server runs beside every API server, so this folder imports only the standard library.
"""
