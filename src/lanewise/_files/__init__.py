"""Reads images from files, pools them a block at a time, and writes them with their meaning."""
