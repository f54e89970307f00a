"""Other people's detectors, held to our contract. Nothing is ever unpickled."""
