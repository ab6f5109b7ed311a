"""Opening folders, archives, Parquet files and Python data sets. Images are listed here, but never decoded."""
