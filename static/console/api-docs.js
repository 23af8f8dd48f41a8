const root = document.getElementById("api-docs");

SwaggerUIBundle({
  domNode: root,
  url: root.dataset.schema,
  deepLinking: true,
  defaultModelsExpandDepth: -1,
  tagsSorter: "alpha",
  validatorUrl: null, // Its default would send the schema's address to another host.
  requestInterceptor(request) {
    request.headers["X-CSRFToken"] = document.body.dataset.csrfToken;
    return request;
  },
});
