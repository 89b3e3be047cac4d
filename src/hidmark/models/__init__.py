"""Every kind of model, and the verbs that they share."""
