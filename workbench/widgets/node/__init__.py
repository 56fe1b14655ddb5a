"""The Node panel."""
