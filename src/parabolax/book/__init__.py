"""Books of trades: from a desk's files to prices and risk."""
