"""The steps of each kind of arm. A module here registers its wiring with `wires`."""
