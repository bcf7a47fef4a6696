// Package awsconfig loads the AWS SDK's configuration on first use, so that a
// deployment which needs nothing from AWS never looks for credentials.
package awsconfig

import (
	"context"
	"fmt"
	"sync"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
)

// Load reads the default configuration, and gives its calls deadlines.
func Load(ctx context.Context) (aws.Config, error) {
	cfg, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(HTTPClient()))
	if err != nil {
		return aws.Config{}, fmt.Errorf("loading the AWS configuration: %w", err)
	}
	return cfg, nil
}

// HTTPClient bounds each attempt at a call, those for credentials included.
func HTTPClient() *awshttp.BuildableClient {
	return awshttp.NewBuildableClient().WithReadTimeout(2 * time.Minute).WithTimeout(15 * time.Minute)
}

// Lazy is the process's default configuration. Its zero value is ready to use.
type Lazy struct {
	mu     sync.Mutex
	loaded *aws.Config
}

// Get returns the configuration. A failure is not remembered.
func (l *Lazy) Get(ctx context.Context) (aws.Config, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.loaded == nil {
		cfg, err := Load(ctx)
		if err != nil {
			return aws.Config{}, err
		}
		l.loaded = &cfg
	}
	return *l.loaded, nil
}

// ForSTS is Get with a region even when none is configured: every region's STS
// gives the same answers.
func (l *Lazy) ForSTS(ctx context.Context) (aws.Config, error) {
	cfg, err := l.Get(ctx)
	if cfg.Region == "" || cfg.Region == "aws-global" {
		cfg.Region = "us-east-1"
	}
	return cfg, err
}
