"""The routes under `/api`. Those under `/api/page` are the page's own, and are left out of the OpenAPI document."""
