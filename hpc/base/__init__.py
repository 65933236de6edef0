"""Plain data that the other floors share: profiles, hosts files, a pilot's orders and its record."""
