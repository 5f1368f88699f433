"""From masks to objects: their table, and their outlines in the formats of GIS and labelling tools."""
