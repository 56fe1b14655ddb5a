"""What all tables, pictures and figures share."""
