"""Files in and out: images, masks, tables and run folders."""
