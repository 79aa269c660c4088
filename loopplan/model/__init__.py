"""Every format that is stored or sent, and the pure rules about them. Later releases must be able to read these."""
