load_from:
  - python_module:
      module_name: haspi_assets.definitions
      location_name: haspi_assets
