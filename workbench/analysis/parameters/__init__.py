"""Where the parameters lie, how healthy they are, and edits of them."""
