"""Readers of folders, archives, tables and data sets. Each gives labelled images, and decodes none."""
