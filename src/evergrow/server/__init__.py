"""`evergrow serve`: the HTTP routes and the web page.

- `app.py` puts the application together, and `routes/` has one module per group of routes.
- `served.py` holds the model, and takes up the changes that anyone makes to it.
- `batching.py` has the thread that predicts, and `jobs.py` the thread that makes the changes that requests ask for.
- `review/` keeps the photos, and has the thread that learns their labels in the background.
- `page/` is plain ES modules, with no build step.
"""
