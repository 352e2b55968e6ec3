"""`berth audit`: the taint inventory, and placement mistakes that are not yet outages."""
