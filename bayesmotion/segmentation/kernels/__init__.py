"""Mathematics on arrays that the models of segments share."""
