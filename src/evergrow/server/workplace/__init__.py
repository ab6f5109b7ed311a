"""The work that the server holds for the page: photos, what was answered of them, and what is still to be learned."""
