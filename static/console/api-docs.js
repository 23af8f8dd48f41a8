const root = document.getElementById("api-docs");

function followTheme() {
  const page = document.documentElement;
  page.classList.toggle("dark-mode", page.dataset.bsTheme === "dark");
}

// Swagger UI puts a link inside each operation's button, which a screen reader cannot follow.
const plainLinks = () => ({
  components: { DeepLink: ({ text }) => text },
});

followTheme();
document.addEventListener("themechange", followTheme);
SwaggerUIBundle({
  domNode: root,
  url: root.dataset.schema,
  defaultModelsExpandDepth: -1,
  tagsSorter: "alpha",
  plugins: [plainLinks],
  validatorUrl: null, // Its default would send the schema's address to another host.
  requestInterceptor(request) {
    request.headers["X-CSRFToken"] = document.body.dataset.csrfToken;
    return request;
  },
});
