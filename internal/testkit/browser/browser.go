// Package browser drives headless Chromium for tests, which carry the build
// tag deployed. The browser can reach loopback only. A script error or a breach
// of the content security policy fails the test.
package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
)

// Variable names the program to use in place of the one on PATH.
const Variable = "STEPFORM_CHROMIUM"

// patience is generous, for a loaded machine.
const patience = 2 * time.Minute

// Browser is one tab, in a profile of its own.
type Browser struct {
	t   testing.TB
	ctx context.Context
}

func program(t testing.TB) string {
	t.Helper()
	if path := os.Getenv(Variable); path != "" {
		return path
	}
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatalf("Chromium is not installed: put it on PATH, or name it in %s", Variable)
	return ""
}

// New starts a browser with a wide window, and ends it with the test.
func New(t testing.TB) *Browser {
	t.Helper()
	options := append([]chromedp.ExecAllocatorOption{
		chromedp.ExecPath(program(t)), chromedp.StartTimeout(patience), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
	}, chromedp.DefaultExecAllocatorOptions[:]...)
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, cancel := chromedp.NewContext(allocator)
	messages, read := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(read)
		for m, err := range messages {
			if err != nil {
				return
			}
			// A page with a status of 4xx is logged too, and tests check statuses themselves.
			if m.Type == chromedp.ConsoleException || m.Type == chromedp.ConsoleError && m.Source != "network" {
				t.Errorf("the browser reports: %s (%s)", m.Text, m.URL)
			}
		}
	}()
	t.Cleanup(func() {
		cancel()
		stop()
		<-read
	})
	b := &Browser{t: t, ctx: ctx}
	b.Size(1280, 800)
	return b
}

func do[T any](b *Browser, what string, call func(context.Context) (T, error)) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	result, err := call(ctx)
	if err != nil {
		b.t.Fatalf("%s: %v", what, err)
	}
	return result
}

func act[T any](b *Browser, what string, action chromedp.Action[T]) T {
	b.t.Helper()
	return do(b, what, func(ctx context.Context) (T, error) { return chromedp.Run(ctx, action) })
}

func (b *Browser) load(what string, action chromedp.Action[chromedp.Void]) int {
	b.t.Helper()
	return int(do(b, what, func(ctx context.Context) (*network.Response, error) { return chromedp.RunResponse(ctx, action) }).Status)
}

// Open loads an address, and returns the page's status.
func (b *Browser) Open(address string) int {
	b.t.Helper()
	return b.load("opening "+address, chromedp.Navigate(address))
}

// Click clicks the first element that a CSS selector finds.
func (b *Browser) Click(selector string) {
	b.t.Helper()
	act(b, "clicking "+selector, chromedp.Click(chromedp.CSS(selector)))
}

// Follow clicks a link or a button that leads to another page, and returns that page's status.
func (b *Browser) Follow(selector string) int {
	b.t.Helper()
	return b.load("following "+selector, chromedp.Click(chromedp.CSS(selector)))
}

// Type types into a field.
func (b *Browser) Type(selector, text string) {
	b.t.Helper()
	act(b, "typing into "+selector, chromedp.SendKeys(chromedp.CSS(selector), text))
}

// Press sends keys to whatever has the focus. Tab is "\t", and Enter "\r".
func (b *Browser) Press(keys string) {
	b.t.Helper()
	act(b, "pressing keys", chromedp.KeyEvent(keys))
}

// Eval returns the value of a JavaScript expression.
func Eval[T any](b *Browser, expression string) T {
	b.t.Helper()
	return act(b, "evaluating "+expression, chromedp.Evaluate[T](expression))
}

// Text returns all that the page shows.
func (b *Browser) Text() string {
	b.t.Helper()
	return Eval[string](b, "document.body.innerText")
}

// Until waits, through any change of page, for a JavaScript expression to be true.
func (b *Browser) Until(expression string) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	for ctx.Err() == nil {
		if holds, _ := chromedp.Run(ctx, chromedp.Evaluate[bool]("Boolean("+expression+")")); holds {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
	b.t.Fatalf("waited in vain for %s on the page:\n%s", expression, strings.TrimSpace(b.Text()))
}

// Await waits until the page shows the text.
func (b *Browser) Await(text string) {
	b.t.Helper()
	quoted, _ := json.Marshal(text)
	b.Until(fmt.Sprintf("document.body.innerText.includes(%s)", quoted))
}

// Size sets the window's size in CSS pixels. A phone is 390 by 844.
func (b *Browser) Size(width, height int64) {
	b.t.Helper()
	act(b, "setting the size", chromedp.EmulateViewport(width, height))
}

// Scheme sets the preferred colour scheme: light or dark.
func (b *Browser) Scheme(scheme string) {
	b.t.Helper()
	params := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	do(b, "setting the scheme", func(ctx context.Context) (any, error) { return chromedp.Call(ctx, emulation.SetEmulatedMedia, params) })
}

// DisableScript stops pages' own scripts from running.
func (b *Browser) DisableScript() {
	b.t.Helper()
	params := emulation.SetScriptExecutionDisabledParams{Value: true}
	do(b, "disabling script", func(ctx context.Context) (any, error) {
		return chromedp.Call(ctx, emulation.SetScriptExecutionDisabled, params)
	})
}

// SetCookie sets a cookie for the site at an address.
func (b *Browser) SetCookie(address, name, value string) {
	b.t.Helper()
	params := network.SetCookieParams{URL: address, Name: name, Value: value}
	do(b, "setting a cookie", func(ctx context.Context) (any, error) { return chromedp.Call(ctx, network.SetCookie, params) })
}

// Screenshot writes the whole page to a PNG file.
func (b *Browser) Screenshot(path string) {
	b.t.Helper()
	if err := os.WriteFile(path, act(b, "taking a screenshot", chromedp.FullScreenshot(100)), 0o644); err != nil {
		b.t.Fatal(err)
	}
}
