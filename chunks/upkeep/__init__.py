"""What the owner does to a HOME besides loading it: erase, back up, export, change the policy."""
