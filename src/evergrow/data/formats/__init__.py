"""Labels that lie in files beside the photos, as labelling tools and spreadsheets write them."""
