apps:
  shop: {path: ., modules: [shop.tasks]}
