"""What the CrossGuard packs share: how rules are declared, read resources, and are tested and served."""
