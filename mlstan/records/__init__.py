"""The data of results, as frozen dataclasses that can neither compute nor render anything."""
