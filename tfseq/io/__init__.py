"""Opening, listing, mapping and replacing files."""
