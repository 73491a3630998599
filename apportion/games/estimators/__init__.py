"""One file per family of estimators. `apportion.games.registry` lists them."""
