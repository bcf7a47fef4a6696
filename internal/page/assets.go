package page

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"sync"
)

// AssetPrefix is where Assets must be mounted.
const AssetPrefix = "/assets/"

//go:embed assets
var assetFiles embed.FS

type asset struct {
	url, contentType string
	body             []byte
}

// assets has, for each extension, all the files that end in it joined as one.
var assets = sync.OnceValue(func() map[string]asset {
	all := map[string]asset{}
	for extension, contentType := range map[string]string{
		".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
	} {
		var body []byte
		names, _ := fs.Glob(assetFiles, "assets/*"+extension) // Embedded files cannot fail to be read.
		for _, name := range names {
			part, _ := assetFiles.ReadFile(name)
			body = append(body, part...)
		}
		sum := sha256.Sum256(body)
		all[extension] = asset{fmt.Sprintf("%sstepform-%x%s", AssetPrefix, sum[:6], extension), contentType, body}
	}
	return all
})

// Assets serves the style sheet, the script and the icon, to anyone.
func Assets() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		Secure(w.Header())
		found := assets()[path.Ext(r.URL.Path)]
		if found.url != r.URL.Path {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", found.contentType)
		w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
		_, _ = w.Write(found.body)
	})
}
