"""The methods. Each turns an equation into a network for every date."""
