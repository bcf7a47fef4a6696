package console

import (
	"strings"
	"testing"
)

func TestRender(t *testing.T) {
	const open = `<a rel="nofollow noreferrer" href="`
	for markdown, want := range map[string]string{
		"# VPC\r\n":                             "<h1>VPC</h1>",
		"[a](https://example.com/?a=1&b=\"c\")": "<p>" + open + `https://example.com/?a=1&amp;b=&#34;c&#34;">a</a></p>`,
		"<https://example.com>":                 "<p>" + open + `https://example.com">https://example.com</a></p>`,
		"[a](JavaScript:alert(1))":              "<p>a</p>",
		"[a](&#106;avascript:alert(1))":         "<p>a</p>",
		"<javascript:alert(1)>":                 "<p>javascript:alert(1)</p>",
		"[a](/auth/logout) [b](//example.com)":  "<p>a b</p>",
		"![badge](https://example.com/a.png)":   "<p>badge</p>",
		"<script>alert(1)</script>":             "<!-- raw HTML omitted -->",
		"a <form action=/runs>":                 "<p>a <!-- raw HTML omitted --></p>",
		"`<b>`":                                 "<p><code>&lt;b&gt;</code></p>",
		"| a |\n|:-:|":                          "<table>\n<thead>\n<tr>\n<th>a</th>\n</tr>\n</thead>\n</table>",
		strings.Repeat(">", 9000):               "<pre>" + strings.Repeat("&gt;", 9000) + "</pre>",
	} {
		if got := strings.TrimSpace(string(renderReadme(markdown))); got != want {
			t.Errorf("%.50q gives %.200q, want %.200q", markdown, got, want)
		}
	}
}
