"""The dashboard. Imports point downward: views, then widgets and charts, then loaders, then links and markup."""
