"""Tables as people save them. pandas parses; the rest is about what people mean."""
