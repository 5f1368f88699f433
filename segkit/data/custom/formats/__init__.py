"""Annotations that are shapes and not pictures. One file for each tool; `known` lists them."""
