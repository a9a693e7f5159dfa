resources: [../base]
namespace: shop
images:
- {name: docker.io/library/nginx, newTag: "1.29"}
