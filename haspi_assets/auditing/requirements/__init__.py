"""Whether results stay within the limits that a study sets. What cannot be checked breaks a requirement."""
