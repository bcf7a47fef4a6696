// Package notices follows a change from its push to its apply, through email
// and through Slack, with the built binary. Its tests carry the build tag
// deployed, and need Mailpit and Chromium. With -screenshots DIR they save the
// mail and the link's pages as a phone shows them.
package notices
