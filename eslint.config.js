'use strict';
const { recommended } = require('@eslint/js').configs;
const { browser, node } = require('globals');

const rules = {
  ...recommended.rules,
  eqeqeq: 'error',
  'no-unused-vars': ['error', { argsIgnorePattern: '^_' }],
  'prefer-const': ['error', { destructuring: 'all' }],
};

module.exports = [
  { ignores: ['target/', 'tests/workloads/'] },
  {
    files: ['profile/src/page/ui/*.js'],
    languageOptions: { globals: browser },
    rules: {
      ...rules,
      // Whatever a profile holds must stay text.
      'no-eval': 'error',
      'no-new-func': 'error',
      'no-restricted-properties': ['error', ...['innerHTML', 'outerHTML', 'insertAdjacentHTML'].map((property) => ({ property }))],
    },
  },
  {
    // These drive a browser, and some of their functions run in it.
    files: ['tests/src/**/*.js', 'tools/benchmark/*.js'],
    languageOptions: { sourceType: 'commonjs', globals: { ...browser, ...node } },
    rules,
  },
];
