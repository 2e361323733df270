"""The versioned format of saved results."""
