// Package console tests the console in headless Chromium. Its tests carry the
// build tag deployed: run them with make test-browser.
package console
