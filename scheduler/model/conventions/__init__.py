"""The ways in which operators express a gang. Each module decodes one into `model.groups`."""
