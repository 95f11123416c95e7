"""Every sentence about a finding or a requirement, made from its fields. Nothing reads one back."""
